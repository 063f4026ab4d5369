// A worker of an earlier release that is killed when its handler has stored its last step.
import { drizzle } from "drizzle-orm/node-postgres";
import { input } from "../../support/child.js";
import { defineWorkflows } from "../workflows.js";

const { createQueue, schema } = await import(input.release);
const die = () => process.kill(process.pid, "SIGKILL");
const { worker } = defineWorkflows(createQueue(schema), input.version, die);
await worker(drizzle(input.url), [input.name]).drain();
