import { JobsError } from "../../errors.js";
import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";

/** How often the connection is tested. One that silently drops packets gives no other sign. */
const HEARTBEAT = 10_000;
const RECONNECT_PAUSE = 50;

/**
 * Keeps the worker's LISTEN alive, so that a new job starts in milliseconds and not at the next poll.
 * Notifications are only hints. If they are lost, or a pooler rules them out, polling still finds every
 * job.
 */
export class Listener {
  listening = false;

  readonly #host: Host;
  readonly #onListening: () => void;
  readonly #loop: Loop;
  #wanted = false;
  #behindPooler: boolean | undefined;

  /** `onListening` is called after each gap in which notifications may have been missed. */
  constructor(host: Host, onListening: () => void) {
    this.#host = host;
    this.#onListening = onListening;
    this.#loop = new Loop(
      () => this.#step(),
      host.reporter.errorsOf("listen for new jobs, and polls meanwhile"),
    );
  }

  async start(): Promise<void> {
    const { listen, database } = this.#host;
    if (listen === true && !database.canListen) {
      throw new JobsError(
        "UNSUPPORTED",
        "`listen: true` needs pg, postgres.js, Bun's SQL or PGlite, and this driver has no LISTEN. " +
          "Leave the option out, and the worker polls.",
      );
    }
    this.#wanted = listen !== false && database.canListen;
    // If this first try fails, the loop makes another and reports it.
    if (this.#wanted) this.#loop.wake(await this.#step().catch(() => 0));
  }

  connectionClosed(): void {
    this.listening = false;
    if (this.#wanted) this.#loop.wake(RECONNECT_PAUSE);
  }

  stop(): void {
    void this.#loop.stop();
  }

  async #step(): Promise<number | undefined> {
    const { database, tables, lease, pollInterval, listen } = this.#host;
    // Behind a transaction pooler, LISTEN would stay on a session that other clients get: the
    // worker would hear nothing, and the pooler would log a warning for each notification.
    this.#behindPooler ??= listen !== true && (await database.sharesSessions());
    if (this.#behindPooler) return undefined;

    await database.listen(tables.channel);
    if (!this.listening) this.#onListening();
    this.listening = true;
    return Math.min(HEARTBEAT, Math.max(lease / 3, Math.min(pollInterval, 1_000)));
  }
}
