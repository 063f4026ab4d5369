/** Optimising PGlite's WebAssembly costs more CPU than a test ever wins back. */
export const QUICK_WASM = "--liftoff-only";
