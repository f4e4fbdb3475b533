"""`callboard down`: stop the project's server."""

from .live_options import HomeOption
from .output import JsonFlag, print_json, print_line


def down(home: HomeOption = None, as_json: JsonFlag = False) -> None:
    """Stop this project's server, and wait until it has closed its log. Mail is kept."""
    from callboard.server.project.home import Home
    from callboard.server.project.stopping import stop_server

    folder = Home.find(home)
    server = stop_server(folder)
    if as_json:
        print_json({"stopped": server is not None, "url": server and server.url})
    elif server:
        print_line(f"Stopped the server at {server.url}.")
    else:
        print_line(f"No server is running for {folder.path}.")
