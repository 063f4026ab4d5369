// Sends a message from a job's page: once, and only to the wait that the page has shown.
import { createHash } from "node:crypto";
import type { JobDetails } from "../admin/index.js";
import { saveReceipt, takeTurn } from "../admin/receipts.js";
import { readJson } from "../admin/typed.js";
import { JobsError } from "../errors.js";
import { readOnce, type Sending } from "./changes.js";
import { redirect } from "./security.js";
import { href, idOf, type Visit } from "./visit.js";

/** The messages that would end a wait which began by `time`, and has no answer on its way. */
export function awaitedBy({ waits, inbox, waitingFor }: JobDetails, time: number): string[] {
  // A wait that has lost a race never ends. Only a parked job tells which ones still count.
  const parked = waitingFor.filter(({ kind }) => /^(sleep|message|children)$/.test(kind));
  // An answer would have woken a parked job, so its messages are ones that do not match.
  const answers = parked.length > 0 ? [] : inbox;
  const open = waits.filter(
    ({ startedAt, endedAt, messages }) =>
      !endedAt &&
      startedAt.getTime() <= time &&
      !answers.some(({ name }) => messages.includes(name)),
  );
  const counts = (name: string): boolean =>
    parked.length === 0 ||
    parked.some((reason) => reason.kind === "message" && reason.messages.includes(name));
  return [...new Set(open.flatMap(({ messages }) => messages))].filter(counts);
}

/** A refusal does not use the token up. */
export async function sendOnce(visit: Visit, typed: string): Promise<Response> {
  const { admin, context, query } = visit;
  const data = typed.trim() === "" ? undefined : readJson("The data", typed, refusal);
  const once = await readOnce(visit);
  // Other data from the same page is no repeat.
  const token = `${once.token}-${createHash("sha256").update(typed).digest("hex").slice(0, 8)}`;
  const id = idOf(query.get("id"));
  const message = query.get("message") ?? "";

  await saveReceipt(context, token, { message } satisfies Sending);
  await takeTurn<Sending>(context, token, 0, async (sending) => {
    const job = await admin.get(id);
    if (!job || !awaitedBy(job, once.shownAt).includes(message)) {
      throw refusal("That wait has ended since the page showed it.");
    }
    sending.reached = await admin.send(id, message, data);
  });
  return redirect(href({ view: "job", id, did: token }));
}

function refusal(reason: string, advice?: string): JobsError {
  return new JobsError("INVALID_OPTION", advice ? `${reason} ${advice}` : reason);
}
