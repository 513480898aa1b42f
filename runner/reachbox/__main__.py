from reachbox.cli import main

main()
