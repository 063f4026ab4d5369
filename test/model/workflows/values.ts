// What the steps, children, branches and messages of a program give, which the oracle has to expect.

/** Sorted by length or by alphabet, these keys would come in another order. */
export const stepValue = (id: string) => ({ zebra: id, a: { mango: 1, b: 2 } });
export const chunksOf = (id: string, lap: number, length: number) =>
  Array.from({ length }, (_, place) => ({ zebra: id, lap, place }));
export const messageData = (n: number) => ({ n, odd: n % 2 === 1 });
export const childValue = (label: string, place: number) => `${label} gave ${place}`;
export const branchValue = (key: string) => ({ zebra: key, a: 1 });
export const branchKey = (place: number) => `b${place}`;

export function stepError(label: string, id: string) {
  const error = new Error(`Declined in ${id}`, { cause: new Error("No funds") });
  return Object.assign(error, { name: "Declined", code: label });
}

/** All that a replay's error has in common with the first run's. */
export function errorText(thrown: unknown): string {
  const { name, code, message, cause } = thrown as Error & { code?: string; cause?: Error };
  return JSON.stringify([name, code, message, cause?.message]);
}
