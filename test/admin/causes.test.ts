import { STATUS_CODES } from "node:http";
import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { groupBy } from "../../src/admin/arrays.js";
import { byCause, hasCause } from "../../src/admin/failures/causes.js";
import { errorRecord } from "../../src/core/settle/error-record.js";

const flat = ({ cause, errors = [], stack: _, ...own }) => [
  own,
  ...(cause ? flat(cause) : []),
  ...errors.flatMap(flat),
];
const chainOf = (thrown) =>
  flat(errorRecord(typeof thrown === "string" ? new Error(thrown) : thrown));
const error = (message, fields = {}) => Object.assign(new Error(message), fields);

const fetchFailed = (cause) => new TypeError("fetch failed", { cause });
const noHost = (host) => fetchFailed(error(`getaddrinfo ENOTFOUND ${host}`, { code: "ENOTFOUND" }));
const refused = (...addresses) =>
  fetchFailed(
    Object.assign(
      new AggregateError(
        addresses.map((at) => error(`connect ECONNREFUSED ${at}`, { code: "ECONNREFUSED" })),
      ),
      { code: "ECONNREFUSED" },
    ),
  );
const query = (statement, message, code) =>
  error(`Failed query: ${statement}\nparams: 1`, {
    query: statement,
    params: [1],
    cause: error(message, { code }),
  });
const zod = (value) => z.object({ email: z.email(), age: z.number() }).safeParse(value).error;

/** Each row is one cause, as real libraries word it. */
const CAUSES = {
  "axios 503": ["Request failed with status code 503"],
  "axios 404": ["Request failed with status code 404"],
  "axios 401": ["Request failed with status code 401"],
  "got 502": ["Response code 502 (Bad Gateway)"],
  "got 504": ["Response code 504 (Gateway Timeout)"],
  "ofetch 500": [
    '[POST] "https://acme.example/hooks/a": 500 Internal Server Error',
    '[POST] "https://hooks.globex.example/?id=9": 500 Internal Server Error',
  ],
  "a webhook's 410": [
    "Webhook to https://a.example/x returned 410",
    "Webhook to http://10.0.0.7:81 returned 410",
  ],
  "a webhook's 403": ["Webhook to https://a.example/x returned 403"],
  "a status only as a field": [error("Request failed", { response: { status: 429 } })],
  "another such status": [error("Request failed", { statusCode: 400 })],
  "the AWS SDK's": [error("UnknownError", { $metadata: { httpStatusCode: 403 } })],
  "a JSON body": ['400 {"error":{"type":"invalid_request_error","message":"prompt is too long"}}'],
  "another JSON body": [
    '400 {"error":{"type":"invalid_request_error","message":"credit is too low"}}',
  ],
  "a host that is gone": [noHost("shop.acme.example")],
  "a refused connection": [refused("127.0.0.1:80", "10.0.0.1:80"), refused("10.1.2.3:8443")],
  "a reset": [fetchFailed(error("read ECONNRESET", { code: "ECONNRESET" }))],
  "a duplicate email": [
    query(
      "insert into users values ($1)",
      'duplicate key value violates unique constraint "users_email_key"',
      "23505",
    ),
    query(
      "insert into users values ($1), ($2)",
      'duplicate key value violates unique constraint "users_email_key"',
      "23505",
    ),
  ],
  "a duplicate slug": [
    query(
      "insert into users values ($1)",
      'duplicate key value violates unique constraint "users_slug_key"',
      "23505",
    ),
  ],
  "a deadlock": [
    query("insert into users values ($1)", "deadlock detected", "40P01"),
    query("update orders", "deadlock detected", "40P01"),
  ],
  "nodemailer's 550": [
    "Can't send mail - all recipients were rejected: 550 5.1.1 <ada@acme.example>: Recipient address rejected",
    "Can't send mail - all recipients were rejected: 550 5.1.1 <g.hopper+x@navy.example>: Recipient address rejected",
  ],
  "nodemailer's 452": [
    "Can't send mail - all recipients were rejected: 452 4.2.2 <ada@acme.example>: Recipient address rejected",
  ],
  "a missing file": ["ENOENT: no such file or directory, open '/tmp/a/b.pdf'"],
  "a missing email": [new TypeError("Cannot read properties of undefined (reading 'email')")],
  "a missing id": [new TypeError("Cannot read properties of undefined (reading 'id')")],
  "one function": [new TypeError("mailer.send is not a function")],
  "another function": [new TypeError("stripe.refund is not a function")],
  "zod's bad email": [zod({ email: "a", age: 1 }), zod({ email: "b c", age: 2 })],
  "zod's bad age": [zod({ email: "a@b.example", age: "1" })],
  "a uuid": [
    "Lock 7c9e6679-7425-40de-944b-e07fc1f90ae7 timed out after 5000ms",
    "Lock deadbeef-cafe-face-feed-abcdefabcdef timed out after 5000ms",
  ],
  ...Object.fromEntries(
    ["Unauthorized", "Forbidden", "Timeout", "Aborted", "Overloaded", "Conflict", "Gone"].map(
      (word) => [word, [word]],
    ),
  ),
  ...Object.fromEntries(
    [
      "Disk is full",
      "Card was declined",
      "Token has expired",
      "Quota is exceeded",
      "Address seems wrong",
      "Nobody came back",
      "Printer caught fire",
    ].map((text) => [text, [text]]),
  ),
};

/** Groups these errors, one job each, and checks that each key matches just its own group. */
async function causesOf(errors) {
  const jobs = errors.map((thrown, at) => ({ at, chain: chainOf(thrown) }));
  const items = groupBy(jobs, ({ chain }) => JSON.stringify(chain)).map((same) => ({
    chain: same[0].chain,
    jobs: same.length,
    places: same.map(({ at }) => at),
  }));
  const causes = await byCause(items);
  for (const { key, items: own } of causes.slice(0, 12)) {
    expect(items.filter(({ chain }) => hasCause(chain, key))).toEqual(own);
  }
  return causes.map((cause) => cause.items.flatMap(({ places }) => places));
}

/** Expects one group for each array of errors. */
async function expectGroups(causes) {
  const labels = causes.flatMap((errors, cause) => errors.map(() => cause));
  const found = (await causesOf(causes.flat())).map((places) => places.map((at) => labels[at]));
  expect(found.sort()).toEqual(causes.map((errors, cause) => errors.map(() => cause)).sort());
}

const times = (count, make) => [...Array(count).keys()].map(make);

test("errors as libraries word them fall into one group for each cause", () =>
  expectGroups(Object.values(CAUSES)));

test("words that look like any other are ids if there are many", async () => {
  const word = fc.stringMatching(/^[a-z]{3,12}$|^[a-zA-Z]{10}$/);
  const wordings = [
    (a) => `No tenant named ${a} exists`,
    (a, b) => `Customer ${a} has no plan in the workspace ${b} yet`,
    (a) => `Could not reach ${a}.shop.example`,
    (a) => `No such customer: 'cus_${a}'`,
    () => "No tenant was given here",
  ];
  await fc.assert(
    fc.asyncProperty(fc.uniqueArray(word, { minLength: 32, maxLength: 60 }), (words) =>
      expectGroups(
        wordings.map((wording) => words.map((one, at) => wording(one, words.at(at - 1)))),
      ),
    ),
    { seed: 15, numRuns: 10 },
  );
});

test.for(["Order % Not Found", 'relation "tenant_%" does not exist', "用户%不存在"])(
  "an id that can look like a status does not split %s",
  (wording) => expectGroups([times(1_000, (n) => wording.replace("%", `${n}`))]),
);

const STATUSES = Object.keys(STATUS_CODES).filter((status) => status >= "400");
const CODES = [
  ["404", "429", "500"],
  STATUSES,
  times(25, (n) => `${21_200 + n}`),
  ["P2002", "P2025", "E11000", "0x80070005", "invalid_auth", "ratelimited", "Forbidden"],
];

test.for([
  "Failed to fetch https://a.example/orders/$ (%)",
  "https://a.example/$:%",
  "url=https://a.example/$,status=%",
  "Order $ failed: %",
  "% order $",
  "[%] req_$ was refused",
  '{"id":"$","error":{"errno":%}}',
  "订单$失败%",
  `${"Longwindedness, ".repeat(45)}Request $ ended in %`,
])("statuses and codes never share a group, in wording %#", async (wording) => {
  for (const codes of CODES) {
    const withCode = (code, at) =>
      times(30, (n) => wording.replace("%", code).replace("$", `${1_000 + 30 * at + n}`));
    await expectGroups(codes.map(withCode));
    await expectGroups(codes.map((code) => withCode(code, 0).slice(0, 1)));
  }
});

test("the ids at a place absorb no code that comes back, nor a number", () =>
  expectGroups([
    times(500, (n) => `The vendor said req_${n}`),
    times(3, () => "The vendor said invalid_auth"),
    times(90, () => "The vendor said ratelimited"),
    ["The vendor said 404"],
  ]));

test("messages that have no word in common stay apart", () =>
  expectGroups(times(50, (n) => [`code_${n}`])));
