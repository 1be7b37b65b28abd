from runs.streaming.modes import stream_modes

stream_protocol = stream_modes
