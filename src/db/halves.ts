import { IN_FAILED_TRANSACTION, mayConcernOneRow, sqlState } from "./query-error.js";

/**
 * Runs `work` on a batch. If one item may be to blame for its failure, as when the app's constraint
 * refuses a row, it runs each half in the same way. `onRefused` gets the items that fail alone.
 */
export async function inHalves<Item>(
  batch: Item[],
  work: (part: Item[]) => Promise<void>,
  onRefused: (item: Item, error: unknown) => unknown,
  isRefusal: (error: unknown) => boolean = mayConcernOneRow,
): Promise<void> {
  if (batch.length === 0) return;
  try {
    await work(batch);
  } catch (error) {
    if (!isRefusal(error)) throw error;
    if (batch.length === 1) return void (await onRefused(batch[0] as Item, error));
    const middle = batch.length >> 1;
    for (const half of [batch.slice(0, middle), batch.slice(middle)]) {
      await inHalves(half, work, onRefused, isRefusal).catch((later) => {
        // In a transaction nothing more can run, and the first error is the one to tell.
        throw sqlState(later) === IN_FAILED_TRANSACTION ? error : later;
      });
    }
  }
}
