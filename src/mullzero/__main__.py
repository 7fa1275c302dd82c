from mullzero.cli import main

main()
