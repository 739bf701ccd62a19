export default { test: { setupFiles: ["spendgate/vitest"] } };
