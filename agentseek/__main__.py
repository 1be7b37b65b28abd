from agentseek.process.cli import main

main()
