# docker compose -f docker-compose.yml -f docker-compose.store.yml up -d
# Keeps the run's object store in a folder of the host's, where it outlives the volumes.
x-stored: &stored
  volumes:
    - type: bind
      source: ${MULLZERO_STORE_FOLDER:?give a folder that user 10001 can write to}
      target: /store
      bind: {create_host_path: false}

services:
  param_server:
    <<: *stored
    environment:
      MULLZERO_STORE_URL: ${MULLZERO_STORE_URL:-file:/store/${COMPOSE_PROJECT_NAME}}
  replay: *stored
  learner: *stored
