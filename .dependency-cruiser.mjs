// Which part of src/ may import which. `npm run lint` checks it, for imports of types too.

/** From the bottom up. A file may import from its own layer and from those below it. */
const LAYERS = [
  ["(?!create-queue\\.ts|index\\.ts)[^/]+$"], // errors.ts, options.ts and the like
  ["schema/"],
  ["db/"],
  ["types/"],
  ["payloads/", "setup/"],
  ["core/"],
  ["worker/"],
  ["features/"],
  ["(?:create-queue|index)\\.ts"],
  ["admin/", "otel/", "testing/"],
  ["dashboard/"],
  ["cli/"],
];

const inSrc = (parts) => `^src/(?:${parts.join("|")})`;
const rule = (name, comment, from, to) => ({ name, comment, severity: "error", from, to });

export default {
  forbidden: [
    rule("no-circles", "Move what both files need into a third.", {}, { circular: true }),
    ...LAYERS.slice(0, -1).map((layer, index) =>
      rule(
        "imports-point-down",
        "A layer imports only from those below it. LAYERS in .dependency-cruiser.mjs has the order.",
        { path: inSrc(layer) },
        { path: inSrc(LAYERS.slice(index + 1).flat()) },
      ),
    ),
    rule(
      "features-stand-alone",
      "A feature imports no other feature. Move what they share into core/.",
      { path: "^src/features/([^/]+)/" },
      { path: "^src/features/", pathNot: "^src/features/$1/" },
    ),
    rule(
      "features-are-listed-once",
      "Only create-queue.ts, admin/, testing/ and cli/ may import a feature.",
      { pathNot: inSrc(["features/", "create-queue\\.ts", "admin/", "testing/", "cli/"]) },
      { path: "^src/features/" },
    ),
    // The rules above would pass in silence over what these two catch.
    rule(
      "folder-has-a-layer",
      "Add the new folder to LAYERS in .dependency-cruiser.mjs.",
      { pathNot: inSrc(LAYERS.flat()) },
      {},
    ),
    rule("import-resolves", "The checker cannot find this file.", {}, { couldNotResolve: true }),
  ],
  options: {
    // dependency-cruiser cannot use TypeScript 7 as its parser.
    parser: "swc",
    doNotFollow: "node_modules",
    enhancedResolveOptions: {
      exportsFields: ["exports"],
      conditionNames: ["import", "node", "types", "default"],
    },
  },
};
