from duckmine.cli import main

main()
