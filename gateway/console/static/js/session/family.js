const MAX_ANCESTORS = 4;
const MAX_DEPTH = 8;
const MAX_SESSIONS = 100;

/** A session and its nearest ancestors that still exist, oldest first. */
export function lineage(sessions, session) {
  const line = [session];
  while (line.length <= MAX_ANCESTORS && sessions.has(line[0].parent?.session)) line.unshift(sessions.get(line[0].parent.session));
  return line;
}

/**
 * The tree of forks from the head of `line`. A node is { session, children, omitted } or
 * { checkpoint, owner, children }. `checkpoints` maps the ids of some sessions to theirs.
 */
export function familyTree(sessions, line, checkpoints) {
  const forksOf = Map.groupBy(sessions.values(), (session) => session.parent?.session);
  const inLine = new Set(line.map((session) => session.id));
  let room = MAX_SESSIONS;

  function grow(session, depth) {
    // What an ancestor has inherited shows once, above it. The last in line needs all its own, to act on.
    const above = session.id === line.at(-1).id ? [] : (checkpoints.get(session.parent?.session) ?? []);
    const shown = (checkpoints.get(session.id) ?? []).filter(({ id }) => !above.some((other) => other.id === id));
    const points = shown.map((checkpoint) => ({ checkpoint, owner: session.id, children: [] }));
    const node = { session, children: [...points], omitted: 0 };
    for (const fork of forksOf.get(session.id) ?? []) {
      if (inLine.has(fork.id) || (depth < MAX_DEPTH && room-- > 0)) {
        const from = points.find(({ checkpoint }) => checkpoint.id === fork.parent.checkpoint) ?? node;
        from.children.push(grow(fork, depth + 1));
      } else {
        node.omitted++;
      }
    }
    const created = (child) => Date.parse((child.checkpoint ?? child.session).created);
    node.children.sort((a, b) => created(a) - created(b));
    return node;
  }
  return grow(line[0], 0);
}
