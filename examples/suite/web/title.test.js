import { describe, expect, test } from "vitest";
import { title } from "./title.js";

describe("title", () => {
  test("of a complaint", async () => expect(await title("Why was my card charged twice?")).not.toBe(""));
  test("of a request", async () => expect(await title("Please hold my parcel until May.")).not.toBe(""));
});
