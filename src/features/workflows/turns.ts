// `Promise.race` goes to the step that the handler gets first. For that to be the same one on every
// run, each step is stored with a number, and the handler gets them in that order, the first time too.
// Each has a turn of the event loop to itself, so it does not matter how many promises lie in between.

export interface Turn {
  readonly order: number;
  /** Says that the step's value is ready, and resolves when the handler may have it. */
  ready(): Promise<void> | undefined;
  /** Gives up the place, if it is still held. */
  drop(): void;
}

/** Hands out one run's steps in order. This file touches no database. */
export class Turns {
  /** How many steps the handler has got, and when it got the last. */
  count = 0;
  lastAt = performance.now();

  readonly #line: { order: number; go?: () => void }[] = [];
  #highest = 0;
  #ticking = false;
  #onIdle: (() => void)[] = [];

  /** Has new steps come after this one, which an earlier run finished. */
  after(order: number): void {
    this.#highest = Math.max(this.#highest, order);
  }

  /** A place for a step that has just finished, or with `recorded` for one of an earlier run. */
  take(recorded?: number): Turn {
    const line = this.#line;
    const place: (typeof line)[number] = { order: recorded ?? ++this.#highest };
    line.splice(line.findLastIndex(({ order }) => order <= place.order) + 1, 0, place);
    return {
      order: place.order,
      ready: () => {
        // A recorded step is ready at once, before the handler has asked for those that it races.
        if (recorded === undefined && line[0] === place && !this.#ticking) return this.#next();
        this.#tick();
        return new Promise((go) => {
          place.go = go;
        });
      },
      drop: () => {
        if (line.includes(place)) line.splice(line.indexOf(place), 1);
        this.#tick();
      },
    };
  }

  /** Resolves once the handler has got every step in the line, and has acted on them. */
  async idle(): Promise<void> {
    while (this.#ticking || this.#line.length > 0)
      await new Promise<void>((resolve) => this.#onIdle.push(resolve));
  }

  #next(): undefined {
    this.count++;
    this.lastAt = performance.now();
    this.#line.shift()?.go?.();
    this.#tick();
  }

  #tick(): void {
    if (this.#ticking) return;
    this.#ticking = true;
    setImmediate(() => {
      this.#ticking = false;
      if (this.#line[0]?.go) this.#next();
      else for (const resolve of this.#onIdle.splice(0)) resolve();
    });
  }
}
