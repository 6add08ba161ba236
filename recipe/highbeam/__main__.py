from highbeam.cli.main import main

main()
