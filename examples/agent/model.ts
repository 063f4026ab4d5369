// A scripted model and its tools, so that the demo needs no API key. Put your own in their place.
import { setTimeout as delay } from "node:timers/promises";

export type Call = { type: "call"; id: string; tool: keyof typeof TOOLS; order: number };
export type Part = { type: "text" | "result"; text: string } | Call;

/** A model continues the last turn's answer. To use a tool, it ends its output with a call. */
export type Model = (
  turns: { question: string; answer: Part[] }[],
  signal: AbortSignal,
) => AsyncIterable<Part>;

const TOOLS = {
  refund: (order: number) => `Refunded order ${order}.`,
  email: (order: number) => `Emailed the customer of order ${order}.`,
};

/** A crash can run a call twice, so a real tool passes `call.id` on as its idempotency key. */
export async function runTool(call: Call) {
  return TOOLS[call.tool](call.order);
}

export const scriptedModel: Model = async function* (turns, signal) {
  async function* say(text: string): AsyncIterable<Part> {
    for (const word of text.split(" ")) {
      await delay(60, undefined, { signal });
      yield { type: "text", text: `${word} ` };
    }
  }
  const { question = "", answer = [] } = turns.at(-1) ?? {};
  const results = answer.flatMap((part) => (part.type === "result" ? part.text : []));
  const order = Number(/\d{1,9}/.exec(question)?.[0] ?? 42);

  if (!/refund/i.test(question)) {
    yield* say(
      `That was question ${turns.length} of this chat. I only follow a script, but each
of my words is in Postgres before you see it. Reload the page while I talk, and I go on from the
same word. Press Stop, and what I have said is kept. Or ask me to refund order 42, and I will wait
for your approval.`.replaceAll("\n", " "),
    );
  } else if (results.length === 0) {
    yield* say(`I can refund order ${order}, if you agree.`);
    yield { type: "call", id: crypto.randomUUID(), tool: "refund", order };
  } else if (results.at(-1)?.startsWith("Refunded")) {
    yield* say("The money is on its way. Shall I tell the customer?");
    yield { type: "call", id: crypto.randomUUID(), tool: "email", order };
  } else {
    yield* say("That is all from me.");
  }
};
