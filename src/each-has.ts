/**
 * Returns a function that gives each key its own `State`. The state is made on first use, and is
 * garbage-collected with the key.
 */
export function eachHas<Key extends object, State>(
  create: (key: Key) => State,
): (key: Key) => State {
  const states = new WeakMap<Key, State>();
  return (key) => {
    if (!states.has(key)) states.set(key, create(key));
    return states.get(key) as State;
  };
}
