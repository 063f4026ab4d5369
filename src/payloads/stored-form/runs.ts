// Lets the same code work with synchronous and asynchronous schemas. A definition's `statement`
// cannot await, so a synchronous schema must never cause a promise. Code that runs a schema is
// therefore a generator that yields each of the schema's answers, and `drive` awaits an answer only
// if it is a promise.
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
