/**
 * A light AbortController. A job's transaction needs three, and Node's own are costly enough to show in
 * the rate of jobs.
 */
export class Cutoff {
  aborted = false;
  reason: unknown;
  readonly #listeners = new Set<(reason: unknown) => void>();
  #signal: AbortSignal | undefined;

  abort(reason: unknown): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    for (const listener of this.#listeners) listener(reason);
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  /**
   * Calls `listener` on the abort, or at once if that has happened. Returns a function that removes the
   * listener.
   */
  onAbort(listener: (reason: unknown) => void): () => void {
    if (this.aborted) listener(this.reason);
    else this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Settles as `work` does, or rejects as soon as this aborts. */
  race<T>(work: PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const undo = this.onAbort(reject);
      work.then(
        (value) => {
          undo();
          resolve(value);
        },
        (error) => {
          undo();
          reject(error);
        },
      );
    });
  }

  /**
   * An AbortSignal that follows this, for the app's code. It is made on first use, since most handlers
   * never look.
   */
  get signal(): AbortSignal {
    if (!this.#signal) {
      const controller = new AbortController();
      this.#signal = controller.signal;
      this.onAbort((reason) => controller.abort(reason));
    }
    return this.#signal;
  }
}
