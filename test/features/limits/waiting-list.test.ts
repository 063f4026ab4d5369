import { expect, test } from "vitest";
import { OFFER, OVERDUE, placeOf } from "../../../src/features/limits/waiting-list.js";

const place = (name, members, given = {}) =>
  placeOf(name, members, { room: 1, size: 1, now: 0, ...given });

test("a name that is held back joins the end of the line, once, and leaves when it has no jobs", () => {
  const after = (waiting, wants) => place("a", { waiting }, { room: 0 }).withoutClaim(wants);
  expect(after(["b"], true)).toEqual({ members: { claimed: {}, waiting: ["b", "a"] } });
  expect(after(["a", "b"], true).members.waiting).toEqual(["a", "b"]);
  expect(after(["a", "b"], false).members.waiting).toEqual(["b"]);
});

test("scarce room belongs to the first in line, and plenty of it to anyone", () => {
  const members = { waiting: ["b", "c"] };
  const giveWay = (given) =>
    ["a", "b", "c"].filter((name) => place(name, members, given).yieldsRoom);
  expect(giveWay({ room: 3, size: 3 })).toEqual(["a", "c"]);
  expect(giveWay({ room: 4, size: 3 })).toEqual([]);
  expect(place("a", {}).yieldsRoom).toBe(false);
});

test("a turn ends a name's place, and wakes the next only if it leaves room", () => {
  const first = place("a", { waiting: ["a", "b"], offeredAt: 0 }, { room: 2, now: 100 });
  expect(first.afterClaim(2)).toEqual({ members: { claimed: {}, waiting: ["b"] } });
  expect(first.afterClaim(1)).toMatchObject({ members: { offeredAt: 100 }, next: "b" });
});

test("an offer runs from when the first had room, whatever the others do meanwhile", () => {
  const offered = place("a", { waiting: ["b"] }, { now: 100 }).withoutClaim(true);
  expect(offered).toMatchObject({ members: { offeredAt: 100 }, next: "b" });
  const later = place("a", offered.members, { room: 5, now: 200 });
  expect(later.withoutClaim(true).members.offeredAt).toBe(100);
  expect(later.afterClaim(1).members.offeredAt).toBe(100);
});

test("a name that is slow to claim gets all the room, and then loses its place", () => {
  const members = { waiting: ["b"], offeredAt: 0 };
  const givesWayAt = (now) => place("a", members, { room: 100, now }).yieldsRoom;
  expect([OVERDUE - 1, OVERDUE, OFFER - 1, OFFER].map(givesWayAt)).toEqual([
    false,
    true,
    true,
    false,
  ]);
});

test("the next name gets an offer of its own, and a late one that nobody has passed keeps its turn", () => {
  const members = { waiting: ["b", "c"], offeredAt: 0 };
  expect(place("a", members, { now: OFFER }).withoutClaim(true)).toMatchObject({
    members: { waiting: ["c", "a"], offeredAt: OFFER },
    next: "c",
  });
  expect(place("b", members, { now: OFFER }).yieldsRoom).toBe(false);
});

test("an offer from before the clock was set back is over", () => {
  expect(place("a", { waiting: ["b"], offeredAt: 3_600_000 }).yieldsRoom).toBe(false);
});
