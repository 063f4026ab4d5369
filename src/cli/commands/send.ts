// The `send` command, which sends a message to a job, such as the approval that a workflow waits
// for.

import type { Command } from "commander";
import { openApp } from "../app.js";
import { CliError, noSuchJob } from "../errors.js";
import { jobId, once } from "../input/arguments.js";
import { resolveName } from "../input/filter.js";
import { readPayload } from "../input/payloads.js";
import { printable } from "../output/terminal.js";

export function addSend(program: Command): void {
  program
    .command("send")
    .description("send a message to a job, checked by its schema")
    .argument("<id>", "the job's id", jobId)
    .argument("<message>", "the message's name")
    .argument("[data]", `JSON, such as '{"approved": true}', or - to read stdin`)
    .option("-f, --file <file>", "read the data from a file", once(String))
    .option(
      "--wait <step>",
      "give it to this job.receive, or fail if that is not open",
      once(String),
    )
    .action(
      async (
        id: number,
        given: string,
        text: string | undefined,
        flags: { file?: string; wait?: string },
        command: Command,
      ) => {
        const app = await openApp(command);
        const { maxPayloadBytes } = app.registry.settings;
        const data = await readPayload({ given: text, file: flags.file, maxPayloadBytes }, "");
        const message = resolveName("message", given, [...app.registry.messages.keys()]);
        const { wait } = flags;
        if (!(await app.admin.send(id, message, data, wait === undefined ? {} : { wait }))) {
          const job = await app.admin.trace(id);
          if (!job) throw noSuchJob(id);
          if (job.finishedAt || wait === undefined)
            throw new CliError(`Job ${id} is ${job.status}, so nothing was sent.`);
          const open = job.spans
            .filter((span) => span.wait)
            .map(({ name }) => JSON.stringify(name));
          throw new CliError(
            `Job ${id} has no open wait ${JSON.stringify(wait)}, so nothing was sent. Open now: ${open.join(", ") || "none"}.`,
          );
        }
        app.answer({ id, message }, () => [printable(`Sent ${message} to job ${id}.`)]);
      },
    );
}
