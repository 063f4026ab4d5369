import { type ChildProcess, fork } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { onTestFinished } from "vitest";
import { bundledProgram } from "./bundles.js";
import { QUICK_WASM } from "./node-flags.js";

export type Message = { type: string } & Record<string, unknown>;

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

/**
 * A program run as a real process. It reads `input` and answers through child.ts. Unless `file` is
 * a bundle already, tsx compiles it.
 */
export class Child {
  readonly process: ChildProcess;
  readonly exited: Promise<Exit>;
  /** All that it has written to stdout and stderr. */
  output = "";
  /** Undefined while it lives. */
  exit: Exit | undefined;
  readonly #messages: Message[] = [];
  readonly #changes = new EventEmitter().setMaxListeners(0);

  constructor(file: URL | string, input: object = {}, env: NodeJS.ProcessEnv = {}) {
    this.process = fork(file, [JSON.stringify(input)], {
      execArgv: String(file).endsWith(".ts") ? ["--import", "tsx"] : [QUICK_WASM],
      env: { ...process.env, ...env },
      silent: true,
    });
    for (const stream of [this.process.stdout, this.process.stderr]) {
      stream?.setEncoding("utf8").on("data", (text) => {
        this.output += text;
      });
    }
    this.process.on("message", (message: Message) => {
      this.#messages.push(message);
      this.#changes.emit("change");
    });
    this.exited = once(this.process, "close").then(([code, signal]) => {
      this.exit = { code, signal };
      this.#changes.emit("change");
      return this.exit;
    });
  }

  /** The messages of one type so far, narrowed to those that have the fields of `match`. */
  messages(type: string, match: object = {}) {
    const fields = Object.entries({ ...match, type });
    return this.#messages.filter((message) => fields.every(([key, is]) => message[key] === is));
  }

  /** The first such message, whether it has come already or not. Rejects if the process ends. */
  async message(type: string, match: object = {}) {
    const [first] = await this.atLeast(1, type, match);
    return first;
  }

  /** All such messages, once there are `count` of them. Rejects if the process ends. */
  async atLeast(count: number, type: string, match: object = {}) {
    for (;;) {
      const found = this.messages(type, match);
      if (found.length >= count) return found;
      if (this.exit) {
        const how = this.exit.signal ?? `code ${this.exit.code}`;
        throw new Error(`The process ended with ${how} before it sent "${type}".\n${this.output}`);
      }
      await once(this.#changes, "change");
    }
  }

  send(type: string, data: object = {}) {
    this.process.send({ ...data, type }, () => {}); // a death shows in `exit`
  }

  /** SIGSTOP freezes it, and SIGCONT lets it go on. */
  signal(signal: NodeJS.Signals) {
    this.process.kill(signal);
  }

  /** Sends a signal that ends it, and waits for the end. */
  kill(signal: NodeJS.Signals = "SIGKILL") {
    this.signal(signal);
    return this.exited;
  }
}

/** Runs a TypeScript file as a child that is killed after the test. Outside a test, use `new Child`. */
export function launch(file: URL | string, input?: object, env?: NodeJS.ProcessEnv) {
  const child = new Child(bundledProgram(file), input, env);
  onTestFinished(async () => void (await child.kill()));
  return child;
}
