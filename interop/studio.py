"""A small upstream on Python SDK 2, for both eras. Usage: studio.py PORT"""

import sys
from collections import Counter

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("studio", log_level="WARNING")
published: Counter[str] = Counter()
READ = ToolAnnotations(read_only_hint=True)
IRREVERSIBLE = ToolAnnotations(destructive_hint=True)


@server.tool(annotations=READ)
def get_publish_count(video: str) -> int:
    """Say how many times a video was published."""
    return published[video]


@server.tool(annotations=READ)
def get_transcript(lines: int) -> str:
    """Read the first lines of the transcript."""
    return "".join(f'{line}\t"Grüße", she said \\ 🎬\n' for line in range(lines))


@server.tool(annotations=IRREVERSIBLE)
def publish_video(video: str) -> str:
    """Publish a video to everyone. This cannot be undone."""
    published[video] += 1
    return f"published {video}"


@server.tool(annotations=IRREVERSIBLE)
def delete_channel() -> str:
    """Delete the channel and all its videos."""
    return "deleted"


server.run(transport="streamable-http", port=int(sys.argv[1]))
