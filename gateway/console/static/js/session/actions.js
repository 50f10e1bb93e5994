import { openSession } from "../lib/address.js";
import { call } from "../lib/api.js";
import { field, toast } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { clip, count, plural, sessionName, shortID } from "../lib/format.js";
import { forkFields, readForkFields } from "./forking.js";

export const checkpointName = ({ id, name, former_name: was }) => clip(name || (was ? `${shortID(id)} (was ${was})` : shortID(id)), 120);

/** What the user can do to a session. Whatever loses state asks first. */
export function sessionActions(api, roster, refresh) {
  const done = (text) => () => {
    refresh();
    toast(text);
  };

  /** Sends what waits behind cells. For as long as it may, closing the dialog withdraws it. */
  async function inTurn(path, body, allowCancel) {
    const before = await api.get();
    if (before.state !== "busy" && !before.queued) return api.post(path, body);
    const signal = allowCancel("It waits for the running cell, and for any behind that.");
    try {
      return await api.post(path, body, { signal });
    } catch (error) {
      if (signal.aborted) await tellOfWithdrawal(before.executions + before.queued);
      throw error;
    }
  }

  /** It surely had not begun if a cell that was ahead of it still runs. */
  async function tellOfWithdrawal(lastAhead) {
    const now = await api.get();
    if (now.state === "busy" && now.executions <= lastAhead) toast("Cancelled before it began.");
    else toast("Its turn had come, so it may have happened before you cancelled.", "error");
    refresh();
  }

  /** An action that needs no question, unless it must wait and so may have to be cancelled. */
  function askIfBusy(title, verb, action) {
    if (roster.sessions.get(api.id)?.state !== "busy") return action(api.post);
    return ask({ title, verb, action: (_, allowCancel) => action((path, body) => inTurn(path, body, allowCancel)) });
  }

  /** A single fork is opened. Several show in the tree. */
  async function fork(post, body = {}) {
    const { sessions } = await post("/fork", body);
    for (const made of sessions) roster.put(made);
    if (sessions.length > 1) return done(`Made ${plural(sessions.length, "fork")}.`)();
    toast(`Forked as ${shortID(sessions[0].id)}.`);
    if (!api.signal.aborted) openSession(sessions[0].id); // unless the user has moved on
  }

  return {
    interrupt: () => api.post("/interrupt").then(refresh),

    hibernate: () =>
      askIfBusy("Hibernate once the running cell has ended?", "Hibernate", (post) => post("/hibernate").then(done("The session is asleep. The next cell wakes it."))),

    fork: (checkpoint) => (checkpoint ? fork(api.post, { checkpoint: checkpoint.id }) : askIfBusy("Fork once the running cell has ended?", "Fork", fork)),

    forkBefore: (number) => fork(api.post, { before: number }),

    forkWithOptions: () =>
      ask({
        title: "Fork with options",
        fields: forkFields(),
        verb: "Fork",
        action: (values, allowCancel) => fork((path, body) => inTurn(path, body, allowCancel), readForkFields(values)),
      }),

    take: ({ id }) =>
      ask({
        title: `Take the state of ${shortID(id)}?`,
        text: "This session gets that fork's memory, private files and cells. Its own cells since the fork began stay in the history, marked as undone.",
        verb: "Take",
        isDangerous: true,
        action: (_, allowCancel) => inTurn("/take", { fork: id }, allowCancel).then(done(`Took the state of ${shortID(id)}.`)),
      }),

    deleteForks: () =>
      ask({
        title: "Delete all of this session's forks?",
        text: "Their memory, private files, history and checkpoints are gone for good. Their own forks go on running.",
        verb: "Delete",
        isDangerous: true,
        async action() {
          const { deleted, failed } = await call("DELETE", `v1/sessions?${new URLSearchParams({ parent: api.id })}`);
          for (const id of deleted) roster.remove(id);
          done(`Deleted ${plural(deleted.length, "fork")}.`)();
          if (failed.length) throw new Error(`${plural(failed.length, "fork")} could not be deleted: ${failed[0].message}`);
        },
      }),

    undo: (number) =>
      ask({
        title: `Go back to before cell ${count(number)}?`,
        text: "Memory and private files return to that point, but a shared workspace and the network don't. That cell and later ones stay in the history, marked as undone.",
        verb: "Go back",
        action: (_, allowCancel) => inTurn("/rollback", { before: number }, allowCancel).then(done(`Went back to before cell ${count(number)}.`)),
      }),

    checkpoint: () =>
      ask({
        title: "Save a checkpoint",
        text: "It holds the session's memory and private files, to roll back to or fork from.",
        fields: [field("Name (optional)", h("input", { name: "name", autocomplete: "off" }))],
        verb: "Save",
        action: ({ name }, allowCancel) => inTurn("/checkpoints", { name: name.trim() }, allowCancel).then(done("Saved a checkpoint.")),
      }),

    rollBack: (checkpoint) =>
      ask({
        title: `Roll back to ${checkpointName(checkpoint)}?`,
        text: "Memory and private files return to that point. Later cells stay in the history, marked as undone.",
        verb: "Roll back",
        action: (_, allowCancel) => inTurn("/rollback", { checkpoint: checkpoint.id }, allowCancel).then(done(`Rolled back to ${checkpointName(checkpoint)}.`)),
      }),

    deleteCheckpoint: (checkpoint) =>
      ask({
        title: `Delete the checkpoint ${checkpointName(checkpoint)}?`,
        text: "Its forks go on running.",
        verb: "Delete",
        isDangerous: true,
        action: () => api.delete(`/checkpoints/${encodeURIComponent(checkpoint.id)}`).then(refresh),
      }),

    restart: () =>
      ask({
        title: "Restart the kernel?",
        text: "Its variables are lost. Files, history and checkpoints stay.",
        verb: "Restart",
        isDangerous: true,
        action: () => api.post("/restart").then(done("The kernel has restarted.")),
      }),

    delete: () =>
      ask({
        title: `Delete ${sessionName(roster.sessions.get(api.id) ?? { id: api.id, labels: {} })}?`,
        text: `The memory, private files, history and checkpoints of ${shortID(api.id)} are gone for good. Its forks go on running.`,
        verb: "Delete",
        isDangerous: true,
        async action() {
          await api.delete();
          roster.remove(api.id);
          if (!api.signal.aborted) openSession(null);
        },
      }),
  };
}
