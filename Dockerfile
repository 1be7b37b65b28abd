# AgentSeek with this repository's demo graphs. For your own project, see docs/deployment.md.
FROM python:3.13-slim

COPY . /src
RUN pip install --no-cache-dir /src && rm -r /src

RUN useradd --create-home agentseek
USER agentseek
WORKDIR /home/agentseek
RUN agentseek-api init

# The data folders of the demo, and of a project that is built on this image. They are made first,
# since Docker would give a missing one to root.
RUN mkdir project && mkdir -m 700 .agentseek project/.agentseek
VOLUME ["/home/agentseek/.agentseek", "/home/agentseek/project/.agentseek"]

EXPOSE 2024
# The exec form, so that SIGTERM reaches the process and its runs are handed over.
ENTRYPOINT ["agentseek-api"]
CMD ["serve"]
