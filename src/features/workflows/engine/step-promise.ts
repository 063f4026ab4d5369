// The one file that looks into the handler's promises.
//
// A job may park only on a wait that its handler is blocked on. That is not so of a wait that has not been awaited
// yet, nor of one that has lost a `Promise.race`: a losing `receive` would take a message that nobody reads. So the
// promise of each call records how it is used. JavaScript gives two signs of that. `await` and the combinators
// (`Promise.all`, `Promise.race` and so on) read the promise's `constructor`. A combinator then calls its `then`,
// with functions that all the combinator's members share: `race` shares both, and `all` the one that rejects. Once
// a shared function has been called, the combinator is settled, and no longer waits for its other members.

type Callback = (value: never) => unknown;
type Pair = [onValue: Callback, onError: Callback];

/** The combinators' functions that have been called by the promise of some call. */
const called = new WeakSet<Callback>();

/** How the handler has used one call's promise, and those chained to it. */
export class Uses {
  onUse: (() => void) | undefined;
  awaits = 0;
  chained = false;
  readonly combinators: Pair[] = [];

  /** False if the handler is certainly not waiting for the call. */
  get wanted(): boolean {
    if (this.awaits > 0) return true;
    if (this.combinators.length === 0) return this.chained;
    return this.combinators.some((pair) => !pair.some((callback) => called.has(callback)));
  }
}

export interface Answer {
  promise: Promise<unknown>;
  /** `beforehand` runs with an async stack trace that shows the functions which await the promise. */
  resolve(value: unknown, beforehand?: () => void): void;
  reject(error: unknown): void;
}

export class StepPromise<T> extends Promise<T> {
  #uses: Uses | undefined;
  readonly #combinators: Pair[] = [];
  /** Which function of each pair this promise has called: 0 if it resolved, and 1 if it rejected. */
  #side: 0 | 1 | undefined;

  static {
    // The getter answers `Promise`, because a combinator wraps a promise of any other class, and this promise would
    // then never see the combinator's functions.
    Object.defineProperty(StepPromise.prototype, "constructor", {
      get(this: StepPromise<unknown>) {
        const uses = #uses in this ? this.#uses : undefined;
        if (uses) uses.awaits++;
        uses?.onUse?.();
        return Promise;
      },
    });
  }

  static create(uses: Uses): Answer {
    let settle: [(value: unknown) => void, (error: unknown) => void];
    const promise = new StepPromise<unknown>((...functions) => {
      settle = functions;
    });
    promise.#uses = uses;
    return {
      promise,
      resolve(value, beforehand) {
        promise.#settled(0);
        if (!beforehand) return settle[0](value);
        // V8's async stack trace leads from a callback to the promise that its result will resolve, and on to those
        // who await that.
        void Promise.resolve()
          .then(() => {
            beforehand();
            return value;
          })
          .then(settle[0]);
      },
      reject(error) {
        promise.#settled(1);
        // A call that fails unawaited must not end the process.
        promise.#plainThen(undefined, () => {});
        settle[1](error);
      },
    };
  }

  /**
   * Wraps a chained promise, so that its uses count as the call's. An async stack trace continues through a promise
   * only if that is resolved directly by its own `resolve` function, hence the second `then`.
   */
  static #following<Value>(source: Promise<Value>, uses: Uses): Promise<Value> {
    const promise = new StepPromise<Value>((resolve, reject) => {
      const onValue = (value: Value): Value => {
        promise.#settled(0);
        return value;
      };
      const onError = (error: unknown): never => {
        promise.#settled(1);
        throw error;
      };
      source.then(onValue, onError).then(resolve, reject);
    });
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
      return StepPromise.#following(this.#plainThen(onValue, onError), uses);
    }
    // A read of `constructor` just before this was the combinator's, and no `await`.
    if (uses.awaits > 0) uses.awaits--;
    uses.combinators.push([onValue, onError]);
    this.#combinators.push([onValue, onError]);
    if (this.#side !== undefined) this.#settled(this.#side);
    return this.#plainThen(onValue, onError);
  }

  /**
   * The built-in `finally` passes native functions to `then`, and so would look like a combinator that never
   * settles.
   */
  override finally(onEnd?: (() => unknown) | null): Promise<T> {
    const after = async (): Promise<unknown> => onEnd?.();
    return this.then(
      (value) => after().then(() => value),
      (error) => after().then(() => Promise.reject(error)),
    );
  }

  #settled(side: 0 | 1): void {
    this.#side = side;
    for (const pair of this.#combinators.splice(0)) called.add(pair[side]);
  }

  #plainThen<Value, Caught>(
    onValue?: ((value: T) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null,
  ): Promise<Value | Caught> {
    // The built-in `then` reads `constructor` too, which must not count as a use.
    const uses = this.#uses;
    this.#uses = undefined;
    const next = super.then(onValue, onError);
    this.#uses = uses;
    return next;
  }
}

/**
 * Only a native function is a combinator's. The app may chain one function of its own to several steps that do not
 * race.
 */
function isBuiltIn<Fn extends Callback>(callback: Fn | null | undefined): callback is Fn {
  return callback?.name === "" && String(callback).includes("[native code]");
}
