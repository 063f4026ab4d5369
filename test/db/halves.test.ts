import { expect, test } from "vitest";
import { inHalves } from "../../src/db/halves.js";

const items = Array.from({ length: 1_024 }, (_, item) => item);

test("every item but the refused ones is done once, in few tries", async () => {
  const [done, refused] = [[], []];
  let tries = 0;
  const work = async (part) => {
    tries++;
    if (part.includes(3) || part.includes(900)) throw new Error("refused");
    done.push(...part);
  };
  await inHalves(
    items,
    work,
    (item) => refused.push(item),
    () => true,
  );

  expect(refused).toEqual([3, 900]);
  expect(done).toEqual(items.filter((item) => !refused.includes(item)));
  expect(tries).toBeLessThan(42);
});

test("an error that no item is to blame for ends it at once", async () => {
  let tries = 0;
  const work = () => Promise.reject(new Error(`outage ${++tries}`));
  await expect(inHalves(items, work, expect.unreachable)).rejects.toThrow("outage 1");
});
