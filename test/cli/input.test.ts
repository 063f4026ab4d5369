import { expect, test } from "vitest";
import { span } from "../../src/admin/format.js";
import {
  instant,
  integer,
  jobIds,
  pairs,
  statuses,
  timeSpan,
} from "../../src/cli/input/arguments.js";
import { resolveName } from "../../src/cli/input/filter.js";
import { parsePayload, readLines } from "../../src/cli/input/payloads.js";
import { table } from "../../src/cli/output/table.js";

const MINUTE = 60_000;

test.for([
  ["90s", 1.5],
  [" 1.5 Hours ", 90],
  ["1h30m", 90],
  ["1H 30 MIN", 90],
  ["1 day, 2 hours", 26 * 60],
  ["1 hour and 5 minutes", 65],
  ["2w", 14 * 24 * 60],
  ["0", 0],
])("%s is %d minutes", ([text, minutes]) => {
  expect(timeSpan(text)).toBe(minutes * MINUTE);
});

test.for(["30", "", "6M", "6 months", "1,5h", "1,000s", "1h30", "-5m", "1:30", "1e3s", "soon"])(
  "the duration %j is refused",
  (text) => expect(() => timeSpan(text)).toThrow(/such as/),
);

test.for([
  ["2030-01-31T09:00:00Z", "2030-01-31T09:00:00.000Z"],
  [" 2030-01-31 9:00 utc ", "2030-01-31T09:00:00.000Z"],
  ["2030/01/31 09:00 GMT+01:00", "2030-01-31T08:00:00.000Z"],
  ["2030-01-31 09:00:00.5-05", "2030-01-31T14:00:00.500Z"],
  ["2030-01-31 UTC", "2030-01-31T00:00:00.000Z"],
])("%s is %s", ([text, iso]) => {
  expect(new Date(instant(text)).toJSON()).toBe(iso);
});

test.for([
  "2030-01-31 09:00",
  "2030-01-31",
  "01/02/2030 09:00 UTC",
  "2030-01-31 9:00 pm",
  "2030-01-31 09:00 CST",
])("the time %j is refused", (text) => expect(() => instant(text)).toThrow("year first"));

test("ids, numbers, statuses and columns are read as typed, or refused", () => {
  expect(jobIds(" #4\n5 ", [3])).toEqual([3, 4, 5]);
  for (const text of ["1,234", "4.5", "0x10", "", "9".repeat(20)]) {
    expect(() => jobIds(text)).toThrow("An id is a number");
  }
  for (const text of ["", "1e2", "1.000", "101"]) expect(() => integer(0, 100)(text)).toThrow();
  expect(statuses("FAILED, Canceled", ["failed"])).toEqual(["failed", "cancelled"]);
  expect(statuses("Due")).toEqual(["due"]);
  expect(() => statuses("stuck")).toThrow("waiting, due, scheduled");
  expect(pairs("tenant = a=b")).toEqual([["tenant", "a=b"]]);
  for (const text of ["id!=4", "id>=4", "id==4", "id=", "id"]) expect(() => pairs(text)).toThrow();
});

test("a name is matched loosely only if one name fits", () => {
  expect(resolveName("name", " Send Receipt", ["send-receipt", "send"])).toBe("send-receipt");
  expect(resolveName("name", "Sync", ["sync", "Sync"])).toBe("Sync");
  expect(() => resolveName("name", "SYNC", ["sync", "Sync"])).toThrow("could be any");
});

test("payloads are read whole or not at all", async () => {
  const parseLines = async (given) => {
    const payloads = [];
    for await (const line of readLines({ given, maxPayloadBytes: 100 }))
      payloads.push(line.payload);
    return payloads;
  };
  expect(await parseLines('1\r\n\r\n"two"\n')).toEqual([1, "two"]);
  await expect(parseLines("1\n\n{secret")).rejects.toThrow(/^Line 3 is not valid JSON[^s]*$/);
  expect(() => parsePayload("It", '{"id": 12345678901234567890}')).toThrow(
    'at "id" that would lose',
  );
});

test("tables line up under wide characters, and spans round", () => {
  const columns = [{ title: "A" }, { title: "N", right: true }];
  const rows = [
    ["注文", "1"],
    ["e\u0301", "20"],
  ];
  expect(table(columns, rows)).toEqual(["A      N", "注文   1", "e\u0301     20"]);
  expect([5, 999.6, 59_600, 200_000, 90_000_000].map(span)).toEqual([
    "5ms",
    "1s",
    "1m",
    "3m 20s",
    "1d 1h",
  ]);
});
