import { JobsError } from "../errors.js";
import { describe } from "../options.js";
import type { Context } from "./context.js";
import { jobId } from "./filter.js";

export async function send(
  { db, registry }: Context,
  id: number,
  name: string,
  data: unknown,
): Promise<boolean> {
  const message = registry.messages.get(name);
  if (message) return (await message.send(db, jobId("send: the id", id), data)) > 0;
  const known = [...registry.messages.keys()].join(", ") || "none";
  throw new JobsError(
    "INVALID_OPTION",
    `send: this queue has no message ${describe(name)}. Its messages are: ${known}.`,
  );
}
