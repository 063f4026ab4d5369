import { randomBytes } from "node:crypto";
import type { Steps } from "./system.js";

type Value = number | string;

/** A system's way to run `work` and checkpoint its value. */
type Step = (name: string, work: () => Promise<Value>) => Promise<unknown>;

/** Runs one job's steps, and checks that each gives back its value. */
export async function runSteps({ count, bytes }: Steps, step: Step): Promise<void> {
  for (let index = 0; index < count; index++) {
    const value = bytes ? randomBytes(bytes).toString("base64").slice(0, bytes) : index;
    const given = await step(`step-${index}`, async () => value);
    if (given !== value) throw new Error(`Step ${index} gave back another value.`);
  }
}
