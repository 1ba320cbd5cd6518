"""Print the tokens that an OpenCode session and its subagents have used since a time. Arguments: SESSION_ID TIMESTAMP.

The agent can write OpenCode's database, so this is a script that runs in the agent's sandbox, not in the server.
"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

_QUERY = """
    WITH RECURSIVE tree(id) AS (SELECT ? UNION SELECT session.id FROM session JOIN tree ON session.parent_id = tree.id)
    SELECT total(
        json_extract(data, '$.tokens.input') + json_extract(data, '$.tokens.output')
        + json_extract(data, '$.tokens.reasoning')
        + json_extract(data, '$.tokens.cache.read') + json_extract(data, '$.tokens.cache.write')
    )
    FROM part WHERE session_id IN tree AND time_created >= ? AND json_extract(data, '$.type') = 'step-finish'
"""

if __name__ == "__main__":
    directory = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "opencode")
    path = directory / (os.environ.get("OPENCODE_DB") or "opencode.db")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        print(int(database.execute(_QUERY, (sys.argv[1], float(sys.argv[2]) * 1000)).fetchone()[0]))
