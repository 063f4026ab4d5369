// Sends a message from a job's page. The message is sent only once, and only to the wait that the
// page showed.
import { createHash } from "node:crypto";
import { html } from "hono/html";
import { runRoundOnce, saveReceipt } from "../admin/changes/receipts.js";
import { shapeOf } from "../admin/changes/send.js";
import { readJson } from "../admin/filters/user-input.js";
import type { Span, Trace } from "../admin/index.js";
import { JobsError } from "../errors.js";
import { newOnce, readOnce, type Sending } from "./changes.js";
import { relativeTime } from "./parts/format.js";
import { icon } from "./parts/icons.js";
import { redirect } from "./security.js";
import { href, idOf, type Markup, type Visit } from "./visit.js";

const ENDED =
  "That wait has ended since the page showed it, or another wait has ended and no worker has run the job since.";

/**
 * The form that answers one wait. It is multipart, which most body parsers leave alone.
 * `dataText` is the data of a message that was refused.
 */
export function sendForm(visit: Visit, { id, now }: Trace, span: Span, dataText?: string): Markup {
  const { name, messages, match, until } = span;
  const wait = span.wait as string;
  const once = newOnce(now);
  const target = (message: string): string =>
    href({ view: "job", id, action: "send", wait, as: message, once });
  const shapes = messages.flatMap((message) => {
    const shape = shapeOf(visit.context, message);
    return shape
      ? html`, ${messages.length > 1 && html`for <bdi>${message}</bdi> `}<code>${shape}</code>`
      : [];
  });
  const matchJson = JSON.stringify(match);
  const text = visit.query.get("wait") === wait && dataText !== undefined ? dataText : matchJson;
  return html`<form class="send" id="send-${wait}" method="post" enctype="multipart/form-data" action="${target(messages[0] as string)}" autocomplete="off">
    <p>To the wait <code><bdi>${name}</bdi></code>${matchJson && html`, which takes only data that contains <code><bdi>${matchJson}</bdi></code>`}.${until && html` It times out ${relativeTime(until, now)}.`}</p>
    <label><span>Its data as JSON${shapes.length > 0 ? shapes : ", if it has any"}</span><textarea id="data-${wait}" name="data" spellcheck="false" autocapitalize="off">${text}</textarea></label>
    <div class="tools">${messages.map(
      (message) =>
        html`<button class="primary" formaction="${target(message)}">${icon("send")}Send <bdi>${message}</bdi></button>`,
    )}</div>
  </form>`;
}

/**
 * Sends the form's message, unless this is a repeat. A refused message does not use up the token.
 */
export async function sendOnce(visit: Visit, dataText: string): Promise<Response> {
  const { admin, context, query } = visit;
  const data = dataText.trim() === "" ? undefined : readJson("The data", dataText, refusal);
  const once = await readOnce(visit);
  const id = idOf(query.get("id"));
  const message = query.get("as") ?? "";
  // The token includes a hash, because another message or other data from the same page is not a
  // repeat.
  const hash = createHash("sha256").update(`${message} ${dataText}`).digest("hex");
  const token = `${once.token}-${hash.slice(0, 8)}`;

  await saveReceipt(context, token, { message } satisfies Sending);
  await runRoundOnce<Sending>(context, token, 0, async (sending) => {
    sending.reached = await admin.send(id, message, data, { wait: query.get("wait") ?? "" });
    if (!sending.reached) throw refusal(ENDED);
  });
  return redirect(href({ view: "job", id, did: token }));
}

function refusal(reason: string, advice?: string): JobsError {
  return new JobsError("INVALID_OPTION", advice ? `${reason} ${advice}` : reason);
}
