// `job.stream`: a step whose chunks are stored as they come, for `definition.watch`.

import { eachHas } from "../../../each-has.js";
import type { JobsError } from "../../../errors.js";
import { checkFunction, checkKeys, describe, isObject } from "../../../options.js";
import type { StepAttempt, StepOptions } from "../../../types/job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { Operation } from "../engine/call.js";
import { invalidStep } from "../engine/refusals.js";
import type { Workflow } from "../engine/workflow.js";
import { ChunkWriter } from "../storage/chunks.js";
import { RETRY_OPTIONS, readRetries } from "./step-retries.js";
import { asFault, QueueFault, Step } from "./steps.js";
import { stepJson } from "./value.js";

// Each run gets a new writer, because another worker may have stored chunks before a suspended handler resumes.
const writerOf = eachHas((workflow: Workflow) =>
  eachHas((_: WorkflowRun) => new ChunkWriter(workflow)),
);

export function stream(
  workflow: Workflow,
  name: string,
  fn: (attempt: StepAttempt) => unknown,
  options: StepOptions = {},
): Operation {
  checkFunction("job.stream: the second argument", fn);
  checkKeys("job.stream", options, RETRY_OPTIONS);
  const { spec } = workflow.running.job;
  const root = `stream(${describe(name)})`;

  const work = async (attempt: StepAttempt): Promise<unknown[]> => {
    const writer = writerOf(workflow)(workflow.running);
    await writer.begin(name).catch(asFault);
    // During that read, the step's branch may have lost its race, or the run or the step's time may have ended.
    attempt.signal.throwIfAborted();
    const source = await fn(attempt);
    if (!isObject(source) || !(Symbol.asyncIterator in source))
      asFault(
        invalidStep(
          `job.stream: the function of ${describe(name)} must give an async iterable, but gave ${isObject(source) ? "another object" : typeof source}.`,
        ),
      );

    const chunks: unknown[] = [];
    let bytes = 1;
    for await (const chunk of untilAborted(Object(source), attempt.signal)) {
      let json: string;
      try {
        json = stepJson(`${root}[${chunks.length}]`, chunk, spec.maxPayloadBytes) ?? "null";
      } catch (error) {
        throw new QueueFault(error);
      }
      bytes += Buffer.byteLength(json) + 1;
      if (bytes > spec.maxPayloadBytes) asFault(tooLong(root, spec.maxPayloadBytes));
      // The source may use its object again for the next chunk.
      chunks.push(JSON.parse(json));
      writer.add(name, json);
    }
    await writer.flush().catch(asFault);
    return chunks;
  };
  const operation = new Step(workflow, name, work, readRetries("job.stream", options, spec));
  operation.details = { stream: true };
  return operation;
}

function tooLong(root: string, maxBytes: number): JobsError {
  return invalidStep(
    `The chunks of ${root} come to more than ${maxBytes} bytes of JSON. Split the stream, or raise maxPayloadBytes in createQueue.`,
  );
}

/** Iterates until the signal fires. A source that ignores the signal is told to close, and is not waited for. */
async function* untilAborted(
  source: AsyncIterable<unknown>,
  signal: AbortSignal,
): AsyncIterable<unknown> {
  const iterator = source[Symbol.asyncIterator]();
  let onAbort: (reason: unknown) => void = () => {};
  const abort = (): void => onAbort(signal.reason);
  signal.addEventListener("abort", abort);
  try {
    for (;;) {
      signal.throwIfAborted();
      const next = await new Promise<IteratorResult<unknown>>((resolve, reject) => {
        onAbort = reject;
        Promise.resolve(iterator.next()).then(resolve, reject);
      });
      if (next.done) return;
      yield next.value;
    }
  } finally {
    signal.removeEventListener("abort", abort);
    Promise.resolve(iterator.return?.()).catch(() => {});
  }
}
