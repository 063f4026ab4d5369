export type Serializer = <T>(work: () => PromiseLike<T>) => Promise<T>;

/** Gives a function that starts each piece of work once the one before it has succeeded or failed. */
export function oneAtATime(): Serializer {
  let last: Promise<unknown> = Promise.resolve();
  return (work) => {
    const result = last.then(work, work);
    last = result;
    return result;
  };
}
