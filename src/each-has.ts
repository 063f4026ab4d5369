/** Gives each key its own `State`, which is made on first use. */
export function eachHas<Key extends object, State>(
  create: (key: Key) => State,
): (key: Key) => State {
  const states = new WeakMap<Key, State>();
  return (key) => {
    if (!states.has(key)) states.set(key, create(key));
    return states.get(key) as State;
  };
}
