"""OpenTelemetry spans. Nothing imports this package unless tracing is asked for."""
