// The label of each action's button, and the effect that its confirmation page describes.

import type { Action } from "../admin/index.js";

export const ACTIONS: Record<Action, { label: string; effect: string }> = {
  retry: {
    label: "Retry",
    effect: "Failed and cancelled jobs are queued again, with a fresh set of attempts.",
  },
  runNow: {
    label: "Run now",
    effect: "Jobs that wait for a delay, a backoff or a snooze become due at once.",
  },
  wake: {
    label: "Wake",
    effect: "Jobs that sleep end that sleep now, and go on.",
  },
  cancel: {
    label: "Cancel",
    effect: "Unfinished jobs will not run, and running ones are told to stop.",
  },
  delete: {
    label: "Delete",
    effect:
      "This cannot be undone. Running jobs, and jobs that others still need, are kept. Child jobs are kept too.",
  },
};

export const ALL_ACTIONS = Object.keys(ACTIONS) as Action[];
