import { openSession } from "../lib/address.js";
import { field, toast } from "../lib/controls.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { clip, sessionName, shortID } from "../lib/format.js";

export const checkpointName = ({ id, name, former_name: was }) => clip(name || (was ? `${shortID(id)} (was ${was})` : shortID(id)), 120);

/** What the user can do to a session. Whatever loses state asks first. */
export function sessionActions(api, roster, refresh) {
  async function change(path, body, done) {
    await api.post(path, body);
    refresh();
    if (done) toast(done);
  }

  return {
    interrupt: () => change("/interrupt"),
    hibernate: () => change("/hibernate", {}, "The session is asleep. The next cell wakes it."),

    async fork(checkpoint) {
      const { sessions: [fork] } = await api.post("/fork", { checkpoint: checkpoint?.id });
      roster.put(fork);
      toast(`Forked as ${shortID(fork.id)}.`);
      if (!api.signal.aborted) openSession(fork.id); // unless the user has moved on
    },

    checkpoint: () =>
      ask({
        title: "Save a checkpoint",
        text: "It holds the session's memory and private files, to roll back to or fork from.",
        fields: [field("Name (optional)", h("input", { name: "name", autocomplete: "off" }))],
        verb: "Save",
        action: ({ name }) => change("/checkpoints", { name: name.trim() }, "Saved a checkpoint."),
      }),

    rollBack: (checkpoint) =>
      ask({
        title: `Roll back to ${checkpointName(checkpoint)}?`,
        text: "Memory and private files return to that point. Later cells stay in the history, marked as undone.",
        verb: "Roll back",
        action: () => change("/rollback", { checkpoint: checkpoint.id }, `Rolled back to ${checkpointName(checkpoint)}.`),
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
        action: () => change("/restart", {}, "The kernel has restarted."),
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
