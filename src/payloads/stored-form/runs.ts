// Work on a draft runs its schema many times. A schema may answer at once or with a promise, and
// `statement` cannot wait. So that work is a generator that yields each answer, which this file drives.
import type { StandardSchemaV1 } from "@standard-schema/spec";

type Answer = StandardSchemaV1.Result<unknown>;

export type Runs<T> = Generator<Answer | Promise<Answer>, T, Answer>;

/** Gives the work's value, as a promise only if the schema has answered with one. */
export function drive<T>(work: Runs<T>, from = work.next()): T | Promise<T> {
  let step = from;
  while (!step.done) {
    if ("then" in step.value) {
      return Promise.resolve(step.value).then(
        (answer) => drive(work, work.next(answer)),
        (error) => drive(work, work.throw(error)),
      );
    }
    step = work.next(step.value);
  }
  return step.value;
}
