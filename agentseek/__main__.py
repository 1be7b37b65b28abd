from agentseek.cli import main

main()
