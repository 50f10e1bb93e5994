// Prepare a session once, then try two things at the same time in forks of it.
// Usage, with Node 18 or later: CELLBLOCK_TOKEN=... node fork.mjs
const url = (process.env.CELLBLOCK_URL ?? "http://127.0.0.1:8890").replace(/\/$/, "");
const headers = { Authorization: `token ${process.env.CELLBLOCK_TOKEN}` };

async function call(method, path, body) {
  const response = await fetch(`${url}/v1/sessions${path}`, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

const run = (session, code) => call("POST", `/${session.id}/execute`, { code });

const original = await call("POST", "", { lifetime: 600 });
let forks = [];
try {
  await run(original, "numbers = [3, 1, 2]");
  forks = (await call("POST", `/${original.id}/fork`, { count: 2 })).sessions;
  const [sorted, reversed] = await Promise.all([
    run(forks[0], "numbers.sort(); numbers"),
    run(forks[1], "numbers.reverse(); numbers"),
  ]);
  console.log(sorted.result, reversed.result, (await run(original, "numbers")).result);
} finally {
  await Promise.all([original, ...forks].map(({ id }) => call("DELETE", `/${id}`)));
}
