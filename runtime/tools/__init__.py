"""The six tools that a model is given, defined once for MCP and for any agent framework."""

from .results import ToolResult, as_text
from .schemas import ToolDefinition, definitions
from .toolset import AgentTool

__all__ = ["AgentTool", "ToolDefinition", "ToolResult", "as_text", "definitions"]
