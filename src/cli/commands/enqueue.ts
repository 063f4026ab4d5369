// The `enqueue` command, which adds one job, or a job for each line of its input.

import { type Command, Option } from "commander";
import { MAX_INT } from "../../options.js";
import type { Enqueued, EnqueueOptions } from "../../types/enqueue.js";
import type { Definition } from "../../types/queue.js";
import { openApp } from "../app.js";
import { instant, integer, once, timeSpan } from "../input/arguments.js";
import { resolveName } from "../input/filter.js";
import { readLines, readPayload } from "../input/payloads.js";
import { printable } from "../output/terminal.js";
import { enqueueLines } from "./enqueue-lines.js";

interface Flags extends EnqueueOptions {
  file?: string;
  lines?: true;
}

export function addEnqueue(program: Command): void {
  const runAt = new Option("--run-at <time>", 'run it then, such as "2030-01-31 09:00 UTC"');
  program
    .command("enqueue")
    .description("add a job, checked by its definition")
    .argument("<name>", "the job's name")
    .argument("[payload]", `JSON, such as '{"orderId": 42}', or - to read stdin`)
    .option("-f, --file <file>", "read the payload from a file", once(String))
    .option("--lines", "take each line of the input as one job's payload")
    .option("--delay <duration>", 'run it after this long, such as "10 min"', once(timeSpan))
    .addOption(runAt.argParser(once(instant)).conflicts("delay"))
    .option("--priority <number>", "higher runs first", once(integer(-MAX_INT, MAX_INT)))
    .option("--max-attempts <count>", "fail it for good after this many", once(integer(1, MAX_INT)))
    .addOption(
      new Option("--unique-key <key>", "add none if this key has a job")
        .argParser(once(String))
        .conflicts("lines"),
    )
    .option("--fifo-key <key>", "run it after earlier jobs with this key", once(String))
    .action(async (given: string, text: string | undefined, flags: Flags, command: Command) => {
      const { file, lines, ...options } = flags;
      const app = await openApp(command);
      const { definitions } = app.registry;
      const name = resolveName("job definition", given, [...definitions.keys()]);
      const definition = definitions.get(name) as Definition;

      const input = { given: text, file, maxPayloadBytes: app.registry.settings.maxPayloadBytes };
      if (lines) return enqueueLines(app, definition, readLines(input), options);

      const payload = await readPayload(input, "For one payload on each line, add --lines.");
      const job = await definition.enqueue(app.db, payload, options);
      app.answer(job, () => [printable(describe(name, job))]);
    });
}

function describe(name: string, { id, duplicate }: Enqueued): string {
  return duplicate
    ? `Job ${id} already has that unique key, so none was added.`
    : `Enqueued ${name} as job ${id}.`;
}
