import { JobsError } from "../../errors.js";
import { invalid, isObject } from "../../options.js";
import type { Definition } from "../../types/queue.js";
import type { Message } from "../../types/waits.js";
import type { QueueSettings, Spec, TablesAndFeatures } from "../hooks.js";

// These are global symbols, since the CLI and the dashboard may get a queue from the package's other build (ESM or
// CommonJS), where a WeakMap would not find it.
const SPEC = Symbol.for("drizzle-jobs.spec");
const REGISTRY = Symbol.for("drizzle-jobs.registry");

/** The private state of a queue: its tables, and the jobs and messages that are defined on it. */
export class Registry {
  readonly settings: QueueSettings;
  readonly definitions = new Map<string, Definition>();
  readonly messages = new Map<string, Message>();

  constructor(settings: QueueSettings) {
    this.settings = settings;
  }

  attachTo<Queue extends object>(queue: Queue): Queue {
    return Object.defineProperty(queue, REGISTRY, { value: this });
  }

  add(spec: Spec, definition: Definition): Definition {
    this.#checkFree("job", this.definitions, spec.name);
    this.definitions.set(spec.name, definition);
    this.settings.tables.specs.set(spec.name, spec);
    return Object.defineProperty(definition, SPEC, { value: spec });
  }

  addMessage(message: Message): Message {
    this.#checkFree("message", this.messages, message.name);
    this.messages.set(message.name, message);
    return message;
  }

  #checkFree(kind: string, taken: Map<string, unknown>, name: string): void {
    if (!taken.has(name) || this.settings.tables.hotReload) return;
    throw new JobsError(
      "INVALID_NAME",
      `This queue already has a ${kind} named "${name}". If a hot reload has run its module again, ` +
        "give createQueue() the option `hotReload: true` in development.",
    );
  }

  /** The spec of a job that `claim` gave. */
  specOfClaimed(where: string, job: unknown): Spec {
    const valid = isObject(job) && Number.isSafeInteger(job.id) && isObject(job.lease);
    const definition = valid ? this.definitions.get(String(job.name)) : undefined;
    if (definition) return specOf(where, definition);
    throw invalid(`${where}: the second argument`, "a job from this queue's claim()", job);
  }
}

export function registryOf(where: string, queue: unknown): Registry {
  if (isObject(queue) && REGISTRY in queue) return queue[REGISTRY] as Registry;
  throw invalid(`${where}: the queue`, "what createQueue() returned", queue);
}

export function specOf(where: string, definition: unknown): Spec {
  if (isObject(definition) && SPEC in definition) return definition[SPEC] as Spec;
  throw invalid(`${where}: the first argument`, "a job from this queue's define()", definition);
}

/** The spec of a definition that has to belong to this queue. `what` names the argument or option for the error. */
export function ownSpec(what: string, tables: TablesAndFeatures, definition: unknown): Spec {
  const spec = isObject(definition) && (definition[SPEC] as Spec | undefined);
  if (spec && spec.tables === tables) return spec;
  throw invalid(what, "a job from this queue's define()", definition);
}
