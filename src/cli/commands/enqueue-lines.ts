// `enqueue --lines`: adds a job for each line of a file. Either all are added or none, and only one
// batch of lines is in memory at a time.
import { counted } from "../../admin/format.js";
import { ownSpec } from "../../core/define/registry.js";
import { NewJobs } from "../../core/enqueue/enqueue.js";
import type { Handle } from "../../db/handle.js";
import { JobsError } from "../../errors.js";
import type { EnqueueOptions } from "../../types/enqueue.js";
import type { Definition } from "../../types/queue.js";
import type { App } from "../app.js";
import { misuse } from "../errors.js";
import type { Line } from "../input/payloads.js";
import { print, printable, progress, toJson } from "../output/terminal.js";

const BATCH_LINES = 20_000;
const BATCH_CHARACTERS = 4 * 2 ** 20;

export async function enqueueLines(
  app: App,
  definition: Definition,
  lines: AsyncIterable<Line>,
  options: EnqueueOptions,
): Promise<void> {
  const { show, clear } = progress();
  const jobs = (count: number): string => printable(counted(count, `${definition.name} job`));
  let count = 0;
  // The answer is printed only after the commit. It is kept in Buffers, so that millions of ids
  // stay off the heap.
  const answer: Buffer[] = [];

  const add = async (db: Handle, batch: Line[]): Promise<void> => {
    const payloads = batch.map(({ payload }) => payload);
    const added = await definition.enqueueMany(db, payloads, options).catch(async (error) => {
      if (isBadInput(error)) await blameLine(app, definition, batch);
      throw error;
    });
    if (app.json && added.length > 0) {
      const items = toJson(added).slice("[".length, -"\n]".length);
      answer.push(Buffer.from(count > 0 ? `,${items}` : items));
    }
    count += added.length;
  };

  const batches = batchesOf(lines);
  const first = (await batches.next()).value as Batch;
  // One statement needs no transaction, which a driver over HTTP does not have.
  if (first.isLast) await add(app.db, first.lines);
  else {
    const addAll = async (tx: Handle): Promise<void> => {
      await add(tx, first.lines);
      for await (const batch of batches) {
        show(`${jobs(count)} so far.`);
        await add(tx, batch.lines);
      }
    };
    await app.db.transaction((tx) => addAll(tx as Handle)).finally(clear);
  }

  if (!app.json) return print(`Enqueued ${jobs(count)}.`);
  for (const piece of ["[", ...answer]) process.stdout.write(piece);
  print(count > 0 ? "\n]" : "]");
}

interface Batch {
  lines: Line[];
  isLast: boolean;
}

async function* batchesOf(all: AsyncIterable<Line>): AsyncGenerator<Batch> {
  let lines: Line[] = [];
  let characters = 0;
  for await (const line of all) {
    if (lines.length >= BATCH_LINES || characters >= BATCH_CHARACTERS) {
      yield { lines, isLast: false };
      [lines, characters] = [[], 0];
    }
    lines.push(line);
    characters += line.length;
  }
  yield { lines, isLast: true };
}

/**
 * Finds the line that made a batch fail. It validates each line alone, and throws for the first
 * that is refused.
 */
async function blameLine(app: App, definition: Definition, batch: Line[]): Promise<void> {
  const spec = ownSpec("enqueue", app.registry.settings.tables, definition);
  for (const { number, payload } of batch) {
    try {
      const jobs = new NewJobs(spec, app.db);
      jobs.add(await jobs.prepare(payload), {});
    } catch (error) {
      if (isBadInput(error)) throw misuse(`Line ${number}: ${error.message}`);
    }
  }
}

function isBadInput(error: unknown): error is JobsError {
  return error instanceof JobsError && error.code.startsWith("INVALID_");
}
