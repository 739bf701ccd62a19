import OpenAI from "openai";

const client = new OpenAI();

/**
 * The title under which the shop's page lists a question.
 * @param {string} question
 * @returns {Promise<string>}
 */
export async function title(question) {
  const reply = await client.chat.completions.create({
    model: "gpt-4o-mini",
    messages: [
      { role: "system", content: "Give this question a title of three words." },
      { role: "user", content: question },
    ],
  });
  return reply.choices[0].message.content ?? "";
}
