// A job may park only on a wait that its handler is blocked on. That is not so of a wait that has not
// been awaited yet, nor of one that has lost a `Promise.race`. Parking on a loser would cut short what
// the handler does next, and a losing `receive` would take a message that nobody reads.
//
// So the promise of each step notes how it is used. The language gives two signs. `await` and the
// combinators read its `constructor`. A combinator then calls its `then`, with functions that all its
// members share: `race` shares both, and `all` the one that rejects.

type Callback = (value: never) => unknown;

/** The functions of combinators that some step has called, which settled that combinator. */
const called = new WeakSet<Callback>();

/** How the handler has used one step's promise, and those chained to it. */
export class Uses {
  onUse: (() => void) | undefined;
  awaits = 0;
  chained = false;
  /** True once an async function has returned it, which calls `then` and reads no `constructor`. */
  returned = false;
  readonly combinators: [onValue: Callback, onError: Callback][] = [];

  /** False if the handler is certainly not waiting for it. */
  get wanted(): boolean {
    if (this.awaits > 0) return true;
    if (this.combinators.length === 0) return this.chained;
    return this.combinators.some((pair) => !pair.some((callback) => called.has(callback)));
  }

  /** True if some function waits for it alone, and not as one of several. */
  get awaited(): boolean {
    return this.awaits > 0 || this.returned;
  }

  /** True if both are members of one `Promise.all`. */
  joins(other: Uses): boolean {
    return this.combinators.some(([, mine]) => other.combinators.some(([, its]) => its === mine));
  }
}

export class StepPromise<T> extends Promise<T> {
  #uses: Uses | undefined;

  static {
    // Combinators would wrap a promise of another class, and hide their functions from it.
    Object.defineProperty(StepPromise.prototype, "constructor", {
      get(this: StepPromise<unknown>) {
        const uses = #uses in this ? this.#uses : undefined;
        if (uses) uses.awaits++;
        uses?.onUse?.();
        return Promise;
      },
    });
  }

  /** A step that fails unawaited must not end the process, so `quiet` is for the step's own promise. */
  static of<T>(work: Promise<T>, uses: Uses, quiet = true): StepPromise<T> {
    const promise = new StepPromise<T>((resolve, reject) => void work.then(resolve, reject));
    if (quiet) promise.#plainThen(undefined, () => {});
    promise.#uses = uses;
    return promise;
  }

  // biome-ignore lint/suspicious/noThenProperty: it is a promise
  override then<Value = T, Caught = never>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null,
  ): Promise<Value | Caught> {
    const uses = this.#uses as Uses;
    uses.onUse?.();
    if (!isBuiltIn(onValue) || !isBuiltIn(onError)) {
      uses.chained = true;
      return StepPromise.of(this.#plainThen(onValue, onError), uses, false);
    }
    // The read of `constructor` just before this was the combinator's, and no `await`.
    if (uses.awaits > 0) uses.awaits--;
    else uses.returned = true;
    uses.combinators.push([onValue, onError]);
    return this.#plainThen(noting(onValue), noting(onError));
  }

  /** The built-in one would look like a combinator that never settles. */
  override finally(onEnd?: (() => unknown) | null): Promise<T> {
    const after = async (): Promise<unknown> => onEnd?.();
    return this.then(
      (value) => after().then(() => value),
      (error) => after().then(() => Promise.reject(error)),
    );
  }

  #plainThen<Value, Caught>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null,
  ): Promise<Value | Caught> {
    // It reads `constructor` too.
    const uses = this.#uses;
    this.#uses = undefined;
    const next = super.then(onValue, onError);
    this.#uses = uses;
    return next;
  }
}

/** The app's own function may be chained to several steps that do not race. */
function isBuiltIn<Fn extends Callback>(callback: Fn | null | undefined): callback is Fn {
  return callback?.name === "" && String(callback).includes("[native code]");
}

function noting<Input, Output>(callback: (value: Input) => Output): (value: Input) => Output {
  return (value) => {
    called.add(callback);
    return callback(value);
  };
}
