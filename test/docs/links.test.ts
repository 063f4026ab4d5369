import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { root } from "../support/packed.js";
import { pages, readPage } from "./markdown.js";

/** The anchors that GitHub makes from a page's headings. */
const anchorsOf = (page: string) =>
  readPage(page)
    .match(/(?<=^#+ ).*/gm)
    .map((heading) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

function isBroken(page: string, link: string) {
  const [path, anchor] = link.split("#");
  const target = path ? join(dirname(page), path) : page;
  if (!existsSync(join(root, target))) return true;
  return anchor !== undefined && !anchorsOf(target).includes(anchor);
}

test.for([...pages, "CHANGELOG.md", "bench/README.md", "test/soak/README.md"])(
  "the links in %s lead to files and headings",
  (page) => {
    const links = readPage(page).match(/(?<=\]\()(?!https?:)[^)]+/g) ?? [];
    expect(links.filter((link) => isBroken(page, link))).toEqual([]);
  },
);
