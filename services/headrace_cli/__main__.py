from headrace_cli.app import main

main()
