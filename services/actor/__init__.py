"""Actors: play environments and send the steps to replay."""
