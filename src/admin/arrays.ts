/** An array that is not empty. */
export type Some<Item> = [Item, ...Item[]];

export function groupBy<Item>(items: Item[], keyOf: (item: Item) => unknown): Some<Item>[] {
  const groups = new Map<unknown, Some<Item>>();
  for (const item of items) {
    const key = keyOf(item);
    groups.get(key)?.push(item) ?? groups.set(key, [item]);
  }
  return [...groups.values()];
}

export function sumBy<Item>(items: Item[], amountOf: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + amountOf(item), 0);
}
