import OpenAI from "openai";
import { wrapTool } from "spendgate";

const client = new OpenAI();

/** The titles that the page has already. A real shop would ask its database. */
const listTitles = wrapTool("list_titles", async () => ["Late parcel", "Wrong size"]);

/**
 * The title under which the shop's page lists a question.
 * @param {string} question
 * @returns {Promise<string>}
 */
export async function title(question) {
  const taken = (await listTitles()).join(", ").slice(0, 200);
  const reply = await client.chat.completions.create({
    model: "gpt-4o-mini",
    messages: [
      { role: "system", content: `Give this question a title of three words. These are taken: ${taken}.` },
      { role: "user", content: question },
    ],
  });
  const [{ finish_reason, message }] = reply.choices;
  if (finish_reason !== "stop" || !message.content) throw new Error("the model did not finish");
  return message.content;
}
